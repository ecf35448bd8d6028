"""No test here opens a connection: the clients call the application directly."""

import pytest

from retrieval.errors import InputError
from retrieval.web.access import Access
from retrieval.web.server import listen, opening_page, page_address

TOKEN = "a-token-of-enough-letters"
ELSEWHERE = "192.0.2.7"  # reserved for examples


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "::1", "localhost", "0.0.0.0", "", ELSEWHERE, "photos.example"]
)
def test_every_address_gets_a_token(host):
    access = Access.for_address(host)
    assert len(access.token) >= 32
    assert access.token != Access.for_address(host).token
    assert page_address(host, 8000, access).endswith(f":8000/?token={access.token}")


def test_loopback_needs_the_token_too(connect):
    assert connect(access=Access.for_address("127.0.0.1")).get("/api/images/1/thumbnail").status_code == 401


def test_the_browser_is_opened_through_a_private_file():
    page = opening_page(f"http://localhost:8000/?token={TOKEN}", 8000)
    assert TOKEN in page.read_text()
    assert TOKEN not in page.as_uri()
    assert not page.parent.stat().st_mode & 0o077


@pytest.mark.parametrize("token", ["", "short", "sixteen letters; and more"])
def test_a_weak_token_is_refused(token):
    with pytest.raises(InputError, match="16 or more"):
        Access.for_address(ELSEWHERE, token)


def test_the_token_guards_everything(connect):
    client = connect(address=f"http://{ELSEWHERE}:8000", access=Access.for_address(ELSEWHERE, TOKEN))
    paths = ["/", "/static/main.js", "/api/collection", "/api/images/1/thumbnail", "/api/openapi.json"]
    for path in paths:
        assert client.get(path).status_code == 401
        assert client.get(path, params={"token": "wröng"}).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert client.post("/api/lessons", json={"name": "x"}).status_code == 401
    entry = client.get("/search", params={"id": 3, "token": TOKEN}, follow_redirects=False)
    assert entry.headers["location"] == "/search?id=3"
    assert "HttpOnly" in entry.headers["set-cookie"]
    assert {client.get(path).status_code for path in paths} == {200}
    assert client.get("/", headers={"Host": "stranger.example"}).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "stranger.example:8000"}, 403),
        ({"Host": "localhost.stranger.example"}, 403),
        ({"Host": "localhost@stranger.example"}, 403),
        ({"Host": ELSEWHERE}, 200),
        ({"Host": ""}, 403),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Origin": "http://localhost:8001"}, 403),
        ({"Origin": "http://stranger.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_host_and_origin(client, headers, status):
    response = client.get("/api/images/1/thumbnail", headers=headers)
    assert response.status_code == status
    assert "default-src 'self'" in response.headers["content-security-policy"]


def test_another_site_changes_nothing(client, photos):
    response = client.post("/api/lessons", json={"name": "x"}, headers={"Origin": "http://stranger.example"})
    assert (response.status_code, photos.taught_searches()) == (403, [])


def test_no_path_gives_a_picture(client, photos, new_scene):
    client.post("/api/uploads", content=new_scene.read_bytes())
    for path in (photos.get(1).path, photos.get(1).name, str(new_scene), "../" * 20 + str(new_scene)):
        escaped = path.replace("%", "%25").replace("/", "%2F").replace("#", "%23")
        for address in (
            f"/api/images/{escaped}/picture",
            f"/api/uploads/{escaped}/picture",
            f"/static/{escaped}",
        ):
            assert client.get(address).status_code in (400, 404)
        assert client.get("/api/search", params={"upload": path}).status_code == 400


def test_the_upload_limit(connect, new_scene):
    content = new_scene.read_bytes()
    client = connect(upload_limit=len(content))
    assert client.post("/api/uploads", content=content).status_code == 201
    for body in (content + b"!", iter([content, b"!"])):  # The second has no stated length.
        refusal = client.post("/api/uploads", content=body)
        assert (refusal.status_code, list(refusal.json())) == (413, ["error"])
    assert "empty" in client.post("/api/uploads").json()["error"]
    assert "not a form" in client.post("/api/uploads", files={"file": b"x"}).json()["error"]


def test_a_busy_port_is_explained():
    with listen("127.0.0.1", 0) as first, pytest.raises(InputError, match="--port"):
        listen("127.0.0.1", first.getsockname()[1])
