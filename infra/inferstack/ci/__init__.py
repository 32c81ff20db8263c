"""What the shipped workflows run on a merge and on a schedule."""
