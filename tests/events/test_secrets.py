"""Secrets as they occur, and their lookalikes. The cases are model-labelled.

A case is one line. In it, § stands for the secret and ¶ for a line break.
"""

import json
import random
import string

import pytest

from runlens_stream import sanitize_event_data


def cases(lines):
    return [line.replace("¶", "\n") for line in lines.strip().splitlines()]


def made_up(count, length=20, alphabet=string.ascii_letters + string.digits):
    chance = random.Random(length)
    return ["".join(chance.choices(alphabet, k=length)) for _ in range(count)]


KEYS = [
    *made_up(12),
    *made_up(3, 22, string.ascii_letters),
    *made_up(3, 32, "0123456789abcdef"),
    *made_up(3, 24, string.ascii_lowercase + string.digits),
    *made_up(3, 26, string.ascii_uppercase + string.digits),
]
PASSWORDS = ["hunter2", "Summer2024", "s3cr3t-Pa55", "P@ssw0rd!x"]


def clean(text):
    return sanitize_event_data({"text": text})["text"]


# Here the place alone says that it is a secret, even if it is a plain word.
ANY_WORD = r"""
curl -u admin:§ https://api.test
curl -sSu 'admin:§' https://api.test
curl https://api.test \¶  --user "admin:§" \¶  -o out
curl --proxy-user me:§ x.test
curl -H "X-Api-Key: §" -H 'Accept: */*' x.test
curl -H "Authorization: §" x.test
curl -d 'user=a&password=§&next=1' x.test
curl -b "sid=§" x.test
http -a me:§ x.test
wget --http-password=§ x.test
mysql -h db -u root -p§ shop
mysqldump -uroot -p'§' shop > dump.sql
docker exec db mariadb -p§ -e 'select 1'
docker login -u me -p § registry.test
echo § | docker login -u me --password-stdin
echo "§" | sudo -S ls
docker run -e POSTGRES_PASSWORD=§ postgres
docker build --build-arg NPM_TOKEN=§ .
helm registry login r.test -u me -p §
helm install db --set auth.rootPassword=§ chart
kubectl create secret generic db --from-literal=url=§
kubectl --token § get pods
PGPASSWORD=§ psql -h db
psql "host=db user=me password=§ dbname=shop"
redis-cli -h cache -a § ping
redis-cli AUTH §
requirepass §
sshpass -p § ssh -p 22 me@host
mongosh -u me -p § shop
sqlcmd -S db -U sa -P §
ldapsearch -x -D cn=admin -w §
smbclient //nas/share -U me%§
az login --service-principal -u app -p § --tenant t
az keyvault secret set --name db --value §
az storage blob list --account-key §
aws ssm put-parameter --name x --value "§" --type SecureString
aws secretsmanager create-secret --name x --secret-string §
gcloud sql users set-password root --password=§
gh secret set DEPLOY --body §
openssl rsa -passin pass:§ -in a.pem
keytool -list -storepass §
htpasswd -bc users me §
unzip -P § a.zip
java -Dspring.datasource.password=§ -jar a.jar
terraform apply -var="db_password=§"
machine api.test login me password §
ENV DB_PASSWORD §
export SECRET_KEY_BASE=§
set -gx API_TOKEN §
$env:API_KEY = "§"
DB_PASS=§
DB_PASSWORD=${DB_PASSWORD:-§}
Server=db;User Id=sa;Password=§;Encrypt=true
Driver={ODBC Driver 18};UID=sa;PWD=§;
jdbc:sqlserver://db;user=sa;password=§;
jdbc:postgresql://db/shop?user=me&password=§&ssl=true
Endpoint=sb://a.test/;SharedAccessKeyName=root;SharedAccessKey=§
amqp://me:§@queue:5672/
me:§@tcp(db:3306)/shop
https://b.test/o?X-Amz-Expires=60&X-Amz-Signature=§
https://b.test/o?X-Goog-Signature=§&a=1
https://b.test/o?sv=1&amp;sig=§&amp;se=1
ALTER ROLE me WITH LOGIN PASSWORD '§';
create user me with encrypted password '§';
CREATE USER 'me'@'%' IDENTIFIED BY '§';
ALTER USER me IDENTIFIED WITH mysql_native_password BY '§';
CREATE LOGIN me WITH PASSWORD = N'§';
UPDATE users SET password='§' WHERE id = 1
INSERT INTO users (name, password) VALUES ('me', '§'), ('you', '§');
<db:Password>§</db:Password>
<password encrypted="false">§</password>
<wsse:Password Type="text">§</wsse:Password>
error: bad token=§
<apiKey><![CDATA[§]]></apiKey>
<password>¶  §¶</password>
<add key="ApiKey" value="§" />
<property name="password">§</property>
<input type="password" name="password" value="§">
<key>Password</key>¶<string>§</string>
<server user="me" password="§"/>
db:¶  password: §¶  port: 5432
db:¶  password: >-¶    §¶  port: 5432
db:¶  password:¶    §¶  port: 5432
- name: DB_PASSWORD¶  value: §¶- name: PORT
- name: API_TOKEN¶  value: "§"
{"name": "X-Api-Key", "value": "§"}
{'Name': 'DB_PASSWORD', 'Value': '§'}
ParameterKey=DbPassword,ParameterValue=§
[db]¶password = §¶port = 1
spring.datasource.password=§
password = '''¶§'''
const token: string | undefined = "§";
private readonly apiKey?: string = `§`;
api_key: Optional[str] = "§"
password: SecretStr = SecretStr("§")
var apiKey string = "§"
password := []byte("§")
const API_KEY: &'static str = "§";
let token = String::from("§");
char password[] = "§";
val secret: String = "§"
$config['password'] = '§';
:password => "§"
const apiKey =¶  "§";
const key = process.env.API_KEY || "§";
os.environ.get("DB_PASSWORD", "§")
os.environ["API_KEY"] = "§"
define('DB_PASSWORD', '§');
request.setHeader("Authorization", "§")
[(b'x-api-key', b'§')]
['login', '--password', '§']
if (password === "§") {
password.equals("§")
Config(user='me', password='§')
**Password**: §
- **Password:** `§`
| user | password |¶|---|---|¶| me | § |
password：§
密码是：§
数据库密码 = §
パスワード：§
PASSWORD＝§
the password is "§"
password: Annotated[str, Field(min_length=8)] = "§"
password = \¶  "§"
password: !secret §
password: # ours¶  §
<b>Password:</b> §
<td>Password</td><td>§</td>
<setting name="ApiKey"><value>§</value></setting>
ConvertTo-SecureString "§" -AsPlainText
user me, password: §
login failed, password: §
smtp.login("me@x.test", "§")
variable "db_password" {¶  type = string¶  default = "§"¶}
{"Name": "/prod/db/password", "Type": "SecureString", "Value": "§"}
{\"password\":\"§\"}
"""

# Here it takes more than a plain word.
ANY_PASSWORD = r"""
the password is §
log in with password § and go on
Invalid password: §
| Password | § |
name,password¶me,§¶you,§
curl -H "Authorization: Bearer §" x.test
token = §
auth=§
if "§" == password:
{"value": "§", "name": "X-Api-Key"}
Failed to refresh token: §
aws configure set aws_secret_access_key §
npm config set //registry.test/:_authToken §
"""

# And here it has to look random.
ANY_KEY = r"""
git clone https://§@git.test/a/b.git
git remote add origin https://§:x-oauth-basic@git.test/a/b.git
https://§@o1.ingest.test/42
curl -u §: https://api.test
https://maps.test/api?q=a&key=§
https://app.test/callback?code=§&state=1
Incorrect API key provided: §. You can find yours in the settings.
Your new access token is §
Using token § for the upload
API key for the staging server: §
Here is the client secret:¶§
Token:¶```¶§¶```
STRIPE_KEY=§
my key is §
API key (staging): §
### API key¶¶`§`
Password for 'https://git.test': §
X-Hub-Signature-256: sha256=§
--key §
Authorization Token §
api_keys:¶  - §¶  - §
secrets:¶  stripe: §¶  mail: §
api_keys = ["§", "§"]
SECRET_KEY = (¶    "§"¶    "§"¶)
auth=("me", "§")
HTTPBasicAuth("me", "§")
client.setApiKey("§")
token = jwt.encode(claims, secret="§")
API_KEY = config("API_KEY", default="§")
| API key | `§` | production |
 id | api_key ¶----+--------¶  1 | §
api_key	§
API密钥为§
令牌：§
url=https%3A%2F%2Fx.test%3Faccess_token%3D§
{&quot;token&quot;:&quot;§&quot;}
"""


def assert_hidden(case, secrets):
    for secret in secrets:
        cleaned = clean(case.replace("§", secret))
        assert secret[:5] not in cleaned
        assert secret[-4:] not in cleaned
        assert clean(cleaned) == cleaned


@pytest.mark.parametrize("case", cases(ANY_WORD))
def test_a_secret_in_a_telling_place_is_hidden_whatever_it_looks_like(case):
    assert_hidden(case, ["marzipan", *PASSWORDS, *KEYS])


@pytest.mark.parametrize("case", cases(ANY_PASSWORD))
def test_what_is_no_plain_word_is_hidden_beside_a_telling_name(case):
    assert_hidden(case, [*PASSWORDS, *KEYS])


@pytest.mark.parametrize("case", cases(ANY_KEY))
def test_what_looks_random_is_hidden_near_a_telling_name(case):
    assert_hidden(case, KEYS)


@pytest.mark.parametrize(
    "case",
    cases(r"""
mysql -h db -u root -p§ shop -e 'select 1'
curl -u admin:§ https://api.test/a
sshpass -p § ssh -p 22 me@host
const apiKey: string = '§'; // ours
Server=db;Pwd=§;Encrypt=true
connect(password=§, port=5432)
db:¶  password: |¶    §¶  port: 5432
| user | password | role |¶|---|---|---|¶| me | § | admin |
INSERT INTO users (name, password, role) VALUES ('me', '§', 'admin');
Incorrect API key provided: §. Try again.
密码：§，用户：me
run ${DB_PASSWORD:-§} now
"""),
)
def test_only_the_secret_goes(case):
    assert clean(case.replace("§", KEYS[0])) == case.replace("§", "[REDACTED]")


@pytest.mark.parametrize("colour", ["\x1b[1;32m", "\\u001b[32m", "\\033[0m"])
def test_colours_hide_no_secret_and_stay_where_there_is_none(colour):
    assert_hidden(f"{colour}api_key{colour}={colour}§{colour} sent", KEYS)
    assert_hidden(f"key{colour}sk-§", KEYS)
    assert clean(f"{colour}token{colour}: expired") == f"{colour}token{colour}: expired"


@pytest.mark.parametrize(
    "prefix",
    """
    sk-ant-api03- sk-or-v1- rk_live_ whsec_ gho_ github_pat_ glpat- glrt- xoxp-1- xapp-1- AIza
    GOCSPX- ya29. hf_ gsk_ r8_ xai- pplx- nvapi- tvly- pcsk_ lsv2_pt_ npm_ pypi- dckr_pat_
    dop_v1_ sbp_ shpat_ sq0atp- lin_api_ ntn_ sntrys_ glsa_ hvs. dp.st.dev. ATATT
    """.split(),  # noqa: SIM905
)
def test_a_key_with_a_vendors_prefix_needs_no_name(prefix):
    assert clean(f"sent {prefix}{made_up(1, 44)[0]} twice") == "sent [REDACTED] twice"


@pytest.mark.parametrize(
    "data",
    [
        {"headers": [["Accept", "*/*"], ["authorization", "§"], ["Set-Cookie", "a=§"]]},
        {"rawHeaders": ["Host", "x.test", "X-Auth-Token", "§"]},
        {"headers": [{"value": "§", "name": "Proxy-Authorization"}]},
        {"Parameters": [{"ParameterKey": "DbPassword", "ParameterValue": "§"}]},
        {"attributes": [{"key": "db.password", "value": {"stringValue": "§"}}]},
        {"selector": "#password", "value": "§"},
        {"selector": "#password", "text": "§"},
        {"element": "Password field", "text": "§"},
        {"columns": ["user", "password"], "rows": [["me", "§"]]},
        {"env": ["HOST=db", "MYSQL_PWD=§"]},
        {"argv": ["mysql", "-u", "root", "-p§"]},
        {"argv": ["curl", "-u", "me:§", "x.test"]},
        {"argv": ["docker", "login", "-p", "§"]},
        {"auth": ["me", "§"]},
        {"auths": {"r.test": {"auth": "§"}}},
        {"properties": {"password": {"type": "string", "default": "§"}}},
        {"password": {"type": "string", "value": "§"}},
        *({key: "§"} for key in ("PGPASSWORD", "passWord", "DB_PASSWORD_PROD", "token_v2", "密码")),
        *({key: "§"} for key in ("client-key-data", "Ocp-Apim-Subscription-Key", "GITHUB_PAT")),
        *({key: "§"} for key in ("newPassword1", "secret_for_ci", "smtp.pass", "encryptionKey")),
    ],
    ids=json.dumps,
)
def test_a_secret_is_hidden_by_its_place_in_the_data(data):
    for secret in (*PASSWORDS, *KEYS):
        cleaned = sanitize_event_data(json.loads(json.dumps(data).replace("\\u00a7", secret)))
        assert secret[-5:] not in json.dumps(cleaned)
        assert sanitize_event_data(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    cases(r"""
Could not renew the token: network is unreachable
Error fetching credentials: timeout after 30s
failed to get secret: secrets "db" not found
Invalid API key: please check your settings
Failed to read password: inappropriate ioctl for device
Password: too short
password: must be at least 8 characters
Token refresh failed: 401 Unauthorized
Failed to refresh token: 401 Unauthorized
Failed to refresh token: ECONNREFUSED
Failed to fetch token: HTTP 503
Error loading credentials: FileNotFoundError: no such profile
invalid token: signature is invalid
Authorization: missing
Missing Authorization header
SyntaxError: Unexpected token '}'
Unexpected token: 'else'
Unexpected token: punc (;)
jwt.exceptions.InvalidTokenError: Signature has expired
KeyError: 'OPENAI_API_KEY'
FATAL: password authentication failed for user "app"
Access denied for user 'me'@'db' (using password: YES)
token limit exceeded: 128000
tests/test_auth.py::test_token_refresh PASSED
src/auth/token.py:42: error: Name "x" is not defined
--- PASS: TestLogin2 (0.00s)
pass: 12, fail: 0
Fix the token refresh in 3f2a9b1c4d5e6f708192a3b4c5d6e7f801234567
async def connect(host: str, token: str | None = None, password: bytes = b"") -> None:
function login(user: string, password: string): Promise<Token> {
interface Options {¶  apiKey?: string;¶  token: AuthToken;¶}
fn verify(token: &str, secret: &[u8]) -> bool {
class Token:¶    '''A piece of text.'''
if not password:¶    raise ValueError("empty")
    password: The password of the account.
self.password = password
token = tokens[index]
tokens = []
api_key = os.environ["OPENAI_API_KEY"]
api_key = os.getenv("OPENAI_API_KEY", "")
const token = await getToken();
const apiKey = process.env.API_KEY;
client = Client(api_key=api_key, token=settings.token)
connect(user=user, password=password)
login({ user, password: form.password })
password = input("Password: ")
print("token: " + token)
print(f"token: {token}")
log.Printf("token: %s", token)
headers = {"Authorization": f"Bearer {token}"}
headers["Authorization"] = "Bearer " + token
{"password": password, "token": None, "secret": false}
if token == "(" or token != "else":
if password != confirmation:
fields = ["username", "password", "email"]
for key, value in items: keys.append(key)
sorted(rows, key=lambda row: row.name)
fetch(url, { credentials: "include" })
<input type="password" name="password">
usage: login --token <token> --password PASSWORD
Pass the --token flag to sign in
docker login --password-stdin registry.test
curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASS" x.test
GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
export API_KEY=$(cat key.txt)
password: "{{ vault_password }}"
postgres://app:${DB_PASSWORD}@db/shop
PASSWORD=¶HOST=db
mysql -u root -p shop
mkdir -p build && docker run -p 8080:80 -u 1000:1000 app
git push -u origin main
ssh://git@git.test/a/b.git
UPDATE users SET password = ? WHERE token = :token
CREATE TABLE users (password VARCHAR(255) NOT NULL, token TEXT)
Each row is identified by its key.
https://api.test/items?page_token=CiAKGjBpNDd2Nmp2Zml2cXRw&key=name
{"nextPageToken": "CiAKGjBpNDd2Nmp2Zml2cXRw"}
{"password": {"type": "string"}}
token_type=bearer expires_in=3600
Bearer authentication is required
Basic read-only access
the file must start with -----BEGIN PRIVATE KEY----- and end likewise
pip install sk-video-tools
The password is incorrect.
Token: invalid_grant
Failed to load private key: ASN1 parse error
grep "password=" config.py
self._token = token or fallback
key: Ed25519PrivateKey | None
const auth = `${user}:${password}`
| name | type |¶|---|---|¶| password | string |
"""),
)
def test_code_and_the_causes_of_errors_stay(text):
    assert clean(text) == text


def test_settings_flags_and_paging_tokens_stay():
    data = {
        "NextToken": KEYS[0],
        "continuation_token": KEYS[1],
        "idempotency_key": KEYS[2],
        "public_key": KEYS[3],
        "api_key_id": KEYS[4],
        "key": "reports/2026/summary.csv",
        "pad_token": "<pad>",
        "token_type": "Bearer",
        "token_count": "12",
        "tokens": ["Hel", "lo"],
        "password": None,
        "secret": False,
        "api_key": "",
        "token": "${TOKEN}",
        "password_min_length": 8,
        "secret_name": "db-2",
        "auth": "oauth2",
        "secretary": "Ada",
        "bypass": "all",
        "required": ["password", "email"],
        "argv": ["docker", "login", "--password-stdin", "registry.test"],
        "logprobs": [{"token": "Hi", "logprob": -0.1}],
        "env": [{"name": "PORT", "value": "80"}],
        "properties": {"api_key": {"type": "string", "description": "Yours."}},
    }
    assert sanitize_event_data(data) == data


@pytest.mark.parametrize(
    "case",
    ["Authorization: ApiKey §", "https://x.test/?key=§", "MAIL_KEY=§", "the token § expired"],
)
def test_a_uuid_is_a_secret_beside_a_telling_name(case):
    uuid = "7d444840-9dc0-11d1-b245-500000000002"
    assert_hidden(case, [uuid])
    assert clean(f"key={uuid}") == f"key={uuid}"


def test_a_password_may_hold_brackets_and_signs():
    assert_hidden("DB_PASSWORD=§ ./start", ["ab[1]cde", "Xy<z>9k2", "Tr0ub4dor&3", "wa(ve)11"])


@pytest.mark.parametrize("case", ["DB_PASSWORD=§", "db:\n  password: §", "login failed password=§"])
def test_a_password_may_look_a_little_like_code(case):
    for password in ("{abc123}", "<hunter2>", "Summer(2024)", "Xk9[2mQ]z", "SuperSecret", "4821"):
        assert clean(case.replace("§", password)) == case.replace("§", "[REDACTED]")


def test_what_is_past_the_last_name_examined_is_not_shown():
    ending = f'{{"value": "{KEYS[0]}", "name": "password"}} and the end'
    assert clean("a key, " * 16_000 + ending).endswith('"password"} and the end')
    cleaned = clean("a key, " * 16_384 + ending)
    assert cleaned.startswith("a key, a key, ")
    assert cleaned.endswith("[REDACTED]")
    assert KEYS[0][:5] not in cleaned
    assert clean(cleaned) == cleaned


@pytest.mark.parametrize("text", ["vault login ", "ConvertTo-SecureString ", "mysql -p"])
def test_a_command_may_end_where_its_secret_would_begin(text):
    assert clean(text) == text


def test_base64_stays():
    for text in made_up(200, 600, string.ascii_letters + string.digits + "+/"):
        assert clean(f"data:image/png;base64,{text}==") == f"data:image/png;base64,{text}=="
