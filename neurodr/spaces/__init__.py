"""What a matrix's columns are, and how maps over them are stored."""
