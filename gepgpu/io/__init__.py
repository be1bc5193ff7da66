"""Reading and writing files. No statistics."""
