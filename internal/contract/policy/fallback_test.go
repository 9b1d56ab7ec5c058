package policy

import "testing"

func TestAFallbackNamesAServicePort(t *testing.T) {
	for text, want := range map[string]Fallback{
		"cart":                  {Name: "cart"},
		"cart:8080":             {Name: "cart", Port: 8080},
		"shop/cart":             {Namespace: "shop", Name: "cart"},
		" Shop / Cart : 8080\n": {Namespace: "shop", Name: "cart", Port: 8080},
		"off":                   {},
		"None":                  {},
	} {
		if got, err := ParseFallback(text); err != nil || got != want {
			t.Errorf("%q is %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "cart:", "cart:0", "cart:65536", "cart:http", "/cart", "a/b/c", "cart.shop:80", "http://cart", "a,b"} {
		if got, err := ParseFallback(text); err == nil {
			t.Errorf("%q was taken as %+v", text, got)
		}
	}
}
