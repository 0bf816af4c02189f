"""What a model can do without fine-tuning: fill in blanks, embed text and score a corpus."""
