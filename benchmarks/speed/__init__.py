"""Time capzoo beside other projects' code. docs/speed.md gives the method."""
