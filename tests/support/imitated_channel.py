"""The keys and the control channel of an imitated gateway. tests/serving/test_control.py holds it to the real one."""

import hashlib
import json


def _digest(key):
    return hashlib.sha256(key.encode()).hexdigest()


class ImitatedChannel:
    def __init__(self, access_text):
        access = json.loads(access_text)
        self.keys, self.control = access["keys"], access["control"]

    def admits(self, key):
        return _digest(key) in self.keys.values()

    def answer(self, method, path, key, body):
        if _digest(key) != self.control:
            return 401, {"error": {"message": "This route takes the control key."}}
        if (method, path) == ("PUT", "/inferstack/configuration"):
            if body.keys() != {"keys"} or not body["keys"]:
                return 422, {"error": {"message": "This gateway does not understand the configuration."}}
            self.keys = body["keys"]
        elif (method, path) != ("GET", "/inferstack/state"):
            return 405, {"error": {"message": "This route takes another method."}}
        return 200, {"understands": ["keys"], "keys": self.keys}
