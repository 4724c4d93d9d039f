"""What `compare` finds: each candidate's answers, and how the candidates differ."""
