"""How a request is answered: history, gate, fusion, and the Recommender that runs them."""
