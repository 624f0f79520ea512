def insights(e):
    return []
