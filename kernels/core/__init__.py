"""What every kernel and launcher shares, the generated ones included."""
