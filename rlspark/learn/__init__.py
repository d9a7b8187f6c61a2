"""The learning algorithms, and the protocol that they share with those of users."""
