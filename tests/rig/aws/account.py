"""Quotas, price lists and the policy simulator, which moto lacks, in AWS's shapes and pages."""

import json
from datetime import UTC, datetime, timedelta

from tests.rig.aws.cloudformation import Refusal
from tests.rig.aws.price_list import ON_DEMAND, products
from tests.rig.aws.rights import Need, refused, takes

PAGE = 30
DEFAULTS = {
    "L-1216C47A": 5,
    "L-34B43A08": 5,
    "L-DB2E81BA": 0,
    "L-3819A6DF": 0,
    "L-417A185B": 0,
    "L-C4BD4855": 0,
    "L-F678F1CE": 5,
    "L-0263D0A3": 5,
}


def _page(items, token):
    first = int(token or 0)
    return items[first : first + PAGE], str(first + PAGE) if items[first + PAGE :] else None


def _listed(form, prefix):
    return [value for key, value in form.items() if key.startswith(prefix)]


class Account:
    """Each capitalised method is the action with that name."""

    def __init__(self):
        self.quotas = dict.fromkeys(DEFAULTS, 1000)
        """The account's own. One that is absent has AWS's default."""
        self.markup, self.dearer = 1.0, {}
        """Factors on every price, and on those of single regions."""
        self.rights, self.conditional, self.throttles = None, (), {}
        self.under_organisation = ()
        """Actions that a service control policy with a condition touches."""

    def GetServiceQuota(self, request, known=None):
        known = self.quotas if known is None else known
        if request["QuotaCode"] not in known:
            raise Refusal("NoSuchResourceException", "The specified resource does not exist")
        return {"Quota": {**request, "Value": float(known[request["QuotaCode"]])}}

    def GetAWSDefaultServiceQuota(self, request):
        return self.GetServiceQuota(request, DEFAULTS)

    def GetProducts(self, request):
        def matches(product, rule):
            assert len(rule["Value"]) <= 1024
            values = rule["Value"].split(",") if rule["Type"] == "ANY_OF" else [rule["Value"]]
            return product["product"]["attributes"].get(rule["Field"]) in values

        rules = request["Filters"]
        region = next(rule["Value"] for rule in rules if rule["Field"] == "regionCode")
        listed = products(region, self.markup * self.dearer.get(region, 1))
        found = [p for p in listed if all(matches(p, rule) for rule in rules)]
        page, token = _page(found, request.get("NextToken"))
        return {"PriceList": [json.dumps(product) for product in page], "NextToken": token}

    def DescribeSpotPriceHistory(self, form):
        now = datetime.now(UTC)
        entries = [
            {
                "instanceType": name,
                "availabilityZone": f"us-east-1{zone}",
                "spotPrice": f"{ON_DEMAND[name] * share:.6f}",
                "timestamp": now - timedelta(hours=age),
            }
            for name in _listed(form, "InstanceType.")
            for zone, share, age in (("a", 0.3, 1), ("b", 0.4, 1), ("b", 0.9, 9), ("c", 0.5, 2))
        ]
        page, token = _page(entries, form.get("NextToken"))
        return {"spotPriceHistorySet": page, "nextToken": token or ""}

    def DescribeSavingsPlansOfferingRates(self, request):
        (names,) = (rule["values"] for rule in request["filters"] if rule["name"] == "instanceType")
        rates = [
            {
                "savingsPlanOffering": {"paymentOption": paid, "durationSeconds": years * 31536000},
                "rate": str(ON_DEMAND[name] * share),
                "usageType": f"{usage}:{name}",
            }
            for name in names
            for usage, years, paid, share in (
                ("BoxUsage", 1, "No Upfront", 0.75),
                ("BoxUsage", 3, "All Upfront", 0.5),
                ("BoxUsage", 3, "No Upfront", 0.6),
                ("UnusedBox", 1, "No Upfront", 9),
            )
        ]
        page, token = _page(rates, request.get("nextToken"))
        return {"searchResults": page, "nextToken": token or ""}

    def _decision(self, action, resource):
        """Whatever the policy, it denies a resource of a kind that the action does not take."""
        allowed = self.rights is None or not refused(
            self.rights["Statement"], [Need(action, resource)]
        )
        fits = resource == "*" or takes(action, resource)
        hindered = action in (*self.conditional, *self.under_organisation)
        return "allowed" if allowed and fits and not hindered else "implicitDeny"

    def SimulatePrincipalPolicy(self, form):
        actions = _listed(form, "ActionNames.")
        resource = form.get("ResourceArns.member.1", "*")
        if resource != "*" and len({"*" in action for action in actions}) > 1:
            raise Refusal("InvalidInput", "They require different authorization information.")
        results = [
            {
                "EvalActionName": action,
                "EvalDecision": self._decision(action, resource),
                "MissingContextValues": ["aws:RequestTag/team"] * (action in self.conditional),
                "OrganizationsDecisionDetail": {
                    "AllowedByOrganizations": str(action not in self.under_organisation).lower()
                },
            }
            for action in actions
        ]
        page, token = _page(results, form.get("Marker"))
        return {"EvaluationResults": page, "IsTruncated": str(bool(token)).lower(), "Marker": token}
