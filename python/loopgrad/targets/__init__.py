"""The families of chips. Other packages use only `registry` and `interface`."""
