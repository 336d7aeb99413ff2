"""Speed tricks, each beside its plain form."""
