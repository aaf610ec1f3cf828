import pytest

from nextpick import InputError
from nextpick.data.user_list import read_user_list
from nextpick.runtime.table_files import write_table


def read(tmp_path, content, **options):
    path = tmp_path / "users.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_user_list(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        "007\n7\n1e5\nNA",
        "\n 007 \r\n\r\n7\r\n007\r\n1e5\r\nNA\r\n",
        "007\r7\r1e5\rNA\r",
        '\ufeffUser ID\n"007"\n"7"\n1e5\nNA\n',
        "007,,\n7,,\n1e5,,\nNA,,\n,,\n",
        'id,name,CustomerID\n1,"Lee, Jo\nJr.",007\n2,,7\n3,Guest,\n4,x, 1e5\n5,y,NA\n6\n',
        'sep=;\nname;user\nLee, Jo;="007"\na;7\nb;1e5\nc;NA\n',
        "Spring campaign,\n\nid,email\n007,a\n7,b\n1e5,c\nNA,d\n",
        "name\tuser\r\nZoë\t007\r\n\t7\r\nb\t1e5\r\nc\tNA",
        "name,user\nZoë,007\na,7\nb,1e5\nc,NA".encode("cp1252"),
    ],
)
def test_ids_stay_text_however_the_file_was_saved(tmp_path, content):
    assert read(tmp_path, content) == ["007", "7", "1e5", "NA"]


def test_an_id_on_its_own_line_may_hold_a_delimiter(tmp_path):
    users = ["user|1", "Lee, Jo", "a;b", "#4"]
    assert read(tmp_path, "\n".join(users)) == users


def test_a_flag_beats_the_site_s_column_which_beats_the_common_names(tmp_path):
    content = "user,Kunde,E-Mail\n1,2,3\n"
    assert read(tmp_path, content, usual_column="absent") == ["1"]
    assert read(tmp_path, content, usual_column="kunde") == ["2"]
    assert read(tmp_path, content, usual_column="kunde", column="E-Mail") == ["3"]


def test_a_named_encoding_is_used(tmp_path):
    assert read(tmp_path, "Zoë".encode("cp1252"), encoding="cp1252") == ["Zoë"]
    assert read(tmp_path, "Zoë".encode("utf-16"), encoding="utf-16") == ["Zoë"]
    with pytest.raises(InputError, match="--encoding, such as utf-16"):
        read(tmp_path, "Zoë".encode("utf-16"))


def test_a_file_that_nextpick_wrote_gives_its_users_back(tmp_path):
    users = ["=1+1", "@jo", "+4477", "a;=b", 'O"Neil, Jo', "'quoted"]
    write_table(tmp_path / "a.csv", {"user": "VARCHAR", "rank": "INTEGER"}, [[u, 1] for u in users])
    assert read_user_list(tmp_path / "a.csv") == users


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no user IDs"),
        ("user,name\n", {}, "no user IDs"),
        ("who,name\n1,a\n", {}, "no user column.*'who,name'.*--user-col"),
        ("user\n1\n", {"column": "email"}, "no column 'email'"),
        ("user_id,customer_id\n1,2\n", {}, "could each be"),
        ("name,user\na,1\nLee, Jo,2\n", {}, "line 3: the row has more cells"),
        ('name,user\n"a,1\nb,2\n', {}, "unexpected end of data"),
        ("Zoë".encode("cp1252"), {}, "--encoding"),
        ("1", {"encoding": "none"}, "no text encoding"),
        (b"PK\x03\x04 a spreadsheet", {}, "Save it as CSV"),
    ],
)
def test_a_file_that_could_name_the_wrong_people_is_refused(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **options)
