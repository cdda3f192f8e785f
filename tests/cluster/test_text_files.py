from support.oracle import explain


def test_nodes_rewrite_text_in_another_encoding_by_themselves(db, tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.csv").write_bytes(f'sign,n\r\n"€\n",{number}\n'.encode("cp1252"))
    db.execute(f"ATTACH TABLE signs '{tmp_path}' ENCODING = 'cp1252'")
    query = "SELECT sign, sum(n) FROM signs GROUP BY sign"
    assert db.execute(query).fetchall() == [("€\n", 15)]
    assert "Split Tables: signs" in explain(db, query)
