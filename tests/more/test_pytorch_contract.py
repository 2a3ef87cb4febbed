from helpers.contract import check_contract


def test_the_contract(tmp_path):
    check_contract("torch", tmp_path)
