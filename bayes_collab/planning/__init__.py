"""From scores to a plan: retries, allowed slots and capacity."""
