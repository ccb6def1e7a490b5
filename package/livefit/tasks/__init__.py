"""What a model is trained for: each task's loss, scores and decisions."""
