"""Values in memory: ids, slots, counts and observations. Nothing here imports JAX."""
