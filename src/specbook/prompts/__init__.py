"""Where prompts come from: the book's own, and the reader's files."""
