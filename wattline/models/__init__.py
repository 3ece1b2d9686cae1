"""Predicting power: physics, boosted trees, their training, and the bundle that holds them."""
