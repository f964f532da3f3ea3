"""Hugging Face sequence classifiers, and the engines that run them."""
