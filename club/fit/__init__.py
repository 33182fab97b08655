"""Whether a variant fits in a card's memory."""
