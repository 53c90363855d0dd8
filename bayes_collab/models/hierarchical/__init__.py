"""The mixture of routines and levels of reachability."""
