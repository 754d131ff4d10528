"""The rules that find secrets and paths.

| to add or change…                         | edit                             |
| ----------------------------------------- | -------------------------------- |
| a word that makes a name telling          | `names`                          |
| a vendor's key prefix                     | `shapes._VENDOR_KEYS`            |
| a program's flag, such as `mysql -p`      | `commands._PROGRAMS`             |
| a way to tie a value to its name in text  | `assignments._FORMS`             |
| any other form in text                    | `secrets._RULES`                 |
| a secret known by its place in the data   | `fields`                         |
| what is a stand-in, code or prose instead | `values`, `unquoted`             |
| what is a route instead of a path         | `routes`                         |
| what a streamed text must hold back       | `unsettled`, `unsettled_names`   |

Add the case to tests/events/, and raise `SANITIZER_VERSION`. The tests then cut it into chunks too,
and fail if the rule looks further ahead than `unsettled` knows.
"""
