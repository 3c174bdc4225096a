"""What compiled code has Python do at run time: output, strings, messages and callbacks."""
