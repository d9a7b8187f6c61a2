"""Brings what earlier versions stored of DeepRM up to date. The run store and `load_policy` call it by name."""
