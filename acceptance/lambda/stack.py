"""What CloudFormation would make of the SAM template, as far as the tests need it."""

import json
import re
from pathlib import Path
from typing import Any

from cfnlint.decode import cfn_yaml
from harness import ROOT, Json

TEMPLATE = ROOT / "deploy/template.yaml"
PLACEHOLDER = re.compile(r"\$\{(.+?)\}")
ACCOUNT = "123456789012"
BUCKET = "bulk"
MACHINE = f"arn:aws:states:us-east-1:{ACCOUNT}:stateMachine:batches"
ASSIGNED_BY_AWS = {
    "AWS::NoValue": None,
    "AWS::Partition": "aws",
    "BatchBucket": BUCKET,
    "BatchBucket.Arn": f"arn:aws:s3:::{BUCKET}",
    "BatchMachine": MACHINE,
}


def load(path: Path) -> Any:
    return json.loads(json.dumps(cfn_yaml.load(str(path))))


class Stack:
    def __init__(self, **parameters: str | int) -> None:
        self.template = load(TEMPLATE)
        defaults = {name: declared.get("Default") for name, declared in self.template["Parameters"].items()}
        self.values = defaults | ASSIGNED_BY_AWS | parameters

    def resolve(self, node: Any) -> Any:
        match node:
            case {"Ref": name} | {"Fn::GetAtt": str(name)}:
                value = self.values.get(name, name)
                return None if value is None else str(value)
            case {"Fn::GetAtt": parts}:
                return self.resolve({"Ref": ".".join(parts)})
            case {"Fn::Sub": text}:
                return PLACEHOLDER.sub(lambda name: self.resolve({"Ref": name[1]}), text)
            case {"Fn::If": [condition, yes, no]}:
                return self.resolve(yes if self.resolve(self.template["Conditions"][condition]) else no)
            case {"Fn::Equals": [left, right]}:
                return self.resolve(left) == self.resolve(right)
            case {"Condition": name}:
                return self.resolve(self.template["Conditions"][name])
            case {"Fn::And": conditions}:
                return all(map(self.resolve, conditions))
            case {"Fn::Or": conditions}:
                return any(map(self.resolve, conditions))
            case {"Fn::Not": [condition]}:
                return not self.resolve(condition)
            case dict():
                return {key: value for key in node if (value := self.resolve(node[key])) is not None}
            case list():
                return [value for value in map(self.resolve, node) if value is not None]
        return node

    def properties(self, resource: str) -> Any:
        return self.resolve(self.template["Resources"][resource]["Properties"])

    def variables(self, function: str) -> Any:
        return self.properties(function)["Environment"]["Variables"]

    def s3_statements(self, role: str) -> list[Json]:
        documents = [policy["PolicyDocument"] for policy in self.properties(role)["Policies"]]
        statements = [statement for document in documents for statement in document["Statement"]]
        return [statement for statement in statements if "s3:" in str(statement["Action"])]

    def definition(self) -> Any:
        machine = self.properties("BatchMachine")
        text = (TEMPLATE.parent / machine["DefinitionUri"]).read_text()
        return json.loads(PLACEHOLDER.sub(lambda name: machine["DefinitionSubstitutions"][name[1]], text))
