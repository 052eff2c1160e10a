"""The trainer protocol, the built-in trainers with their estimators, and the scikit-learn adapter."""
