"""Turns public corpora, as their publishers give them, into the folders that the recipes read."""
