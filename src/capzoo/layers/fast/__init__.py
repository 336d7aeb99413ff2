"""Speed tricks, each beside its plain form. docs/speed.md gives their gains."""
