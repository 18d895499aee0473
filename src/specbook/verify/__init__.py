"""Evidence that a method is exact: by enumeration, by sampling, and against a slower path."""
