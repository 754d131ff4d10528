import pytest

from runlens_stream import sanitize_event_data

WORKSPACE = "/home/ada/my shop"


def clean(text, workspace=None, key="text"):
    once = sanitize_event_data({key: text}, f"{WORKSPACE}/runs/r1", workspace)
    assert sanitize_event_data(once) == once  # a later reader knows neither folder
    return once[key]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "§/app/main.py", line 3, in run', 'File "app/main.py", line 3, in run'),
        ("at run (file://§/src/a.js:3:9)", "at run (src/a.js:3:9)"),
        ("§/src/a.rs:10:5: error", "src/a.rs:10:5: error"),
        ('File \x1b[35m"§/a.py"\x1b[0m', 'File "a.py"'),
        ("cd § && ls §/", "cd . && ls ."),
        ("It is in §.", "It is in .."),
        ("gcc -I§/include", "gcc -Iinclude"),
        ("§/app/[id]/(shop)/page.tsx", "app/[id]/(shop)/page.tsx"),
        ("§/docs/read me.md", "docs/read me.md"),
        ("§\\n§/a.py\\n/home/ada/b", ".\\na.py\\n[EXTERNAL_PATH]"),
        ("§/tmp/a.txt", "tmp/a.txt"),
        ("§/runs/r1/artifacts/a.md", "artifacts/a.md"),
        ("cp §/a.txt /home/ada/b.txt", "cp a.txt [EXTERNAL_PATH]"),
        ("§/../notes.txt", "[EXTERNAL_PATH]"),
        ("§-old/a.py", "[EXTERNAL_PATH]"),
        ("§.bak/a.py", "[EXTERNAL_PATH]"),
        ("cat §/api/.env.local", "cat [REDACTED]"),
    ],
)
@pytest.mark.parametrize("workspace", [WORKSPACE, WORKSPACE + "/"])
def test_a_path_in_the_workspace_becomes_relative(text, expected, workspace):
    assert clean(text.replace("§", WORKSPACE), workspace) == expected


def test_a_workspace_may_be_anywhere_and_applies_to_keys():
    assert clean("open C:\\Users\\ada\\shop\\src\\a.py", "C:\\Users\\ada\\shop") == "open src\\a.py"
    assert clean("GET /shop/cart read /shop/cart", "/shop") == "GET /shop/cart read cart"
    assert sanitize_event_data({"/shop/cart": 1}, workspace="/shop") == {"cart": 1}


@pytest.mark.parametrize(
    ("workspace", "path"),
    [
        ("/", "/home/ada/a"),
        ("/home", "/home/ada/a"),
        ("/Users/", "/Users/ada/a"),
        ("/mnt/c", "/mnt/c/Users/ada/a"),
        ("C:\\Users", "C:\\Users\\ada\\a"),
    ],
)
def test_a_folder_of_peoples_homes_is_no_workspace(workspace, path):
    assert clean(path, workspace) == "[EXTERNAL_PATH]"


@pytest.mark.parametrize(
    "path",
    [
        *("/tmp", "/data", "/Volumes", "/usr/bin/python3", "/dev/sda1", "/custom/dir/file"),
        *("/clients/acme/plan.pdf", "/clients/acme/.git", "/clients/2024/tax", "/users/ada/thesis"),
        *("/api/config/prod.yaml", "/données/clients", "/acme/*/cache", "/acme/{a,b}/x"),
        *("/home/ada/app/[id]/page.tsx", "/clients/c++/old", "/clients/acme/q8Zr3LmX0vTb7KdW"),
    ],
)
@pytest.mark.parametrize(
    "place",
    ["§", "saved to § today", "--out=§", "cmd 2>§", "['§', 1]", 'f"§"', "-v §:ro", "404\nin §"],
)
def test_what_may_be_a_path_of_the_host_is_hidden(place, path):
    assert clean(place.replace("§", path)) == place.replace("§", "[EXTERNAL_PATH]")


@pytest.mark.parametrize(
    ("place", "path"),
    [
        ("rm -rf §", "/clients"),
        ("No such file or directory: '§'", "/clients"),
        ("cd §", "/api/v1"),
        ("wrote 200 rows to §", "/clients/acme"),
        ("url=§", "/clients/acme.csv"),
        ("-F file=@§", "/clients/acme"),
        ("in §", "/$USER/plans"),
        ("cache.get('§')", "/etc/shop"),
        ("the request wrote §", "/clients/plan.pdf"),
        ("sqlite:///§", "/srv/a.db"),
        ("see '§'", "/Acme Corp/clients"),
    ],
)
def test_a_sign_of_a_file_outweighs_one_of_a_route(place, path):
    assert clean(place.replace("§", path)) == place.replace("§", "[EXTERNAL_PATH]")


def test_a_path_beside_an_http_method_is_a_route():
    request = {"method": "GET", "path": "/clients/acme"}
    assert sanitize_event_data(request) == request
    assert sanitize_event_data(request | {"method": "read"})["path"] == "[EXTERNAL_PATH]"


def test_a_key_can_say_that_it_holds_a_path():
    assert clean("/clients/acme", key="cwd") == clean("/a b", key="file_path") == "[EXTERNAL_PATH]"


@pytest.mark.parametrize(
    "text",
    [
        *("no route for /orders/42/items", "router.post('/users/:id', save)", "/healthz"),
        *('@app.route("/home")', 'fetch("/data/export")', '<a href="/app/settings">', "/v1/models"),
        *("404 for /static/app.js", "/favicon.ico", "/openapi.json", "/search?q=a.txt"),
        *("type /clear, then /review src/a.py", "/model", "/run the tests", "'/add src/a.py'"),
        *("ls > /dev/null 2>&1", "head -c 8 /dev/urandom", "tee /dev/stderr", "sed 's/a/b/g'"),
        *(r"text.replace(/\s+/g, ' ')", r"/^\d+\.\d+$/.test(v)", "awk '/error/ {print}'"),
        *(r're.compile("\\d\\w+")', "/html/body/div[1]", "n //= 2", "#/components/schemas/User"),
        *("404 Not Found: /shop/cart", "the /shop/cart endpoint", "/shop/:id", "/shop/{id}/tags"),
        *("/auth/callback", "/orders/42", "dir /s /b", '"$BUILD"/bin/run.sh', "/start/,/end/p"),
        *("POST to /shop/pay failed", "/shop/pay returned 502", '<Link to="/shop/cart">'),
        *("from '@/ui/button'", "/blog/<slug>/", "/robots.txt", r"/\.py/", "/users/list"),
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgH",
        r'print("Option A:\nyes")',
    ],
)
def test_what_only_begins_with_a_slash_stays(text):
    assert clean(text) == text
