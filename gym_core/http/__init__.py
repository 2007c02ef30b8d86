"""What every server of ours, and every client of one, shares."""
