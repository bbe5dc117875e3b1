import pytest

import search
from spaces.errors import InputError
from storage.errors import StorageError
from storage.url import describe, hide_passwords, parse_url


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
@pytest.mark.parametrize(
    ("typed", "password"),
    [
        ("s3cret", "s3cret"),
        ("s3@cret", "s3@cret"),
        ("s3%40cret", "s3@cret"),
        ("{b}/#:?", "{b}/#:?"),
    ],
)
def test_postgres_urls_are_read_as_typed_and_shown_without_the_password(scheme, typed, password):
    url = parse_url(f" {scheme}://me:{typed}@localhost:6543/runs\n")
    assert (url.drivername, url.password) == ("postgresql+psycopg2", password)
    assert describe(url) == "postgresql://me@localhost:6543/runs"


def test_a_password_in_the_query_is_not_shown():
    assert (
        describe(parse_url("postgres://localhost/runs?password=x")) == "postgresql://localhost/runs"
    )


def test_a_sqlite_file_is_made_absolute(tmp_path):
    assert describe(parse_url("sqlite:///my runs.db")) == str(tmp_path.resolve() / "my runs.db")


@pytest.mark.parametrize(
    "text",
    [
        "me:s3cret@localhost/runs",
        "postgresql://me:s3cret/runs",
        "postgresql://localhost:1/runs?password=x@s3cret",
        "postgresql:///me:s3cret@localhost/runs",
        "postgresql://localhost/runs&password=s3cret",
        "mysql://me:s3cret@localhost/runs",
        "sqlite://runs.db",
        "sqlite:///:memory:",
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(text):
    with pytest.raises(StorageError) as error:
        parse_url(text)
    assert "s3cret" not in str(error.value)


def test_a_line_that_is_quoted_from_an_experiment_file_loses_its_password(tmp_path):
    (file := tmp_path / "bad.toml").write_text("storage = postgresql://me:s3cret@db/runs")
    with pytest.raises(InputError, match=r"me:\*\*\*@db"):
        search.start(config=file)


def test_a_url_quoted_in_a_message_loses_its_password():
    message = "Unknown study 'postgres://me:s3@cret@localhost/runs?password=x'"
    assert hide_passwords(message) == "Unknown study 'postgres://me:***@localhost/runs?password=***"
