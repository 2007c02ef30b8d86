"""NeMo Gym's three example resources servers, with their names and rewards."""
