"""What the tests share: oracles, programs and checks."""
