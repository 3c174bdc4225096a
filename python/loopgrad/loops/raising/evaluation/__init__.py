"""Running a nest once, on symbols, and giving each loop's results a closed form."""
