cosine: 0.99
mask: m
