from django import forms

MOST_PER_ORDER = 9


class CheckoutForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=MOST_PER_ORDER)
