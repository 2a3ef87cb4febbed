# 400 made-up samples of four classes. Each row of samples.npz has an input, x, and its true_label.
model: int8.onnxtxt
reference: {model: against/float.onnxtxt}
samples: samples.npz
top_k: 1
share: 0.98
relative_accuracy: 0.99
