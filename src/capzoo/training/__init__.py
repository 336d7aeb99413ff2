"""Recipes, losses, self-critical training and callbacks: written once, for every model."""
