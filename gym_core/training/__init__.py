"""What a trainer uses: rollouts on demand, and an endless stream of groups."""
