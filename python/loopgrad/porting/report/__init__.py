"""What a port found: as typed records, as a web page and as text."""
