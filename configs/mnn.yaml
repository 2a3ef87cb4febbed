# Prints the summary lines that dashboards know from MNN's model_test.py:
#   python run_tests.py ~/AliNNModel --config configs/mnn.yaml
# With no targets listed, MNN models run on `mnn` and all others on `llvm`.
suite_id: PYMNN_MODEL
suite_name: Pymnn模型测试
