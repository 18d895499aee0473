"""The public calls: their arguments, their prompts, and the results that they return."""
