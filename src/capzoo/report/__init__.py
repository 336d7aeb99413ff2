"""What a model looks at, and how models compare: attention figures and the HTML report."""
