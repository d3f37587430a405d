"""What is proved. Each file has the proofs of one kind of rule."""
