top_k: 1
data_sets: [more]
