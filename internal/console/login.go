package console

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/inspect"
	"github.com/klamm-io/klamm/internal/sasl"
)

const loginTimeout = 5 * time.Second

func checkMechanisms(names []string) error {
	for _, name := range names {
		if !slices.Contains(sasl.Names, name) {
			return fmt.Errorf("the console cannot log in with %q; it knows %s", name, strings.Join(sasl.Names, ", "))
		}
	}
	return nil
}

type loginPage struct {
	Passwords []string // The mechanisms that take a password.
	Token     string   // The mechanism that takes a token, if the cluster has it.
	Next      string

	// Of an attempt that failed.
	User, Mechanism, Failure string
}

func (v *visit) loginPage(form url.Values) loginPage {
	page := loginPage{Next: localPath(form.Get("next"))}
	for _, name := range sasl.Names { // In that order, one that keeps the password from the brokers comes first.
		switch {
		case !slices.Contains(v.console.mechanisms, name):
		case name == sasl.NameOAuthBearer:
			page.Token = name
		default:
			page.Passwords = append(page.Passwords, name)
		}
	}
	return page
}

// localPath returns target if it is a page of this site, and otherwise the first page.
func localPath(target string) string {
	// Browsers read a backslash as a slash, and http.Redirect cleans "/./\" to "/\".
	if _, err := url.ParseRequestURI(target); err != nil || target[0] != '/' || strings.HasPrefix(target, "//") || strings.Contains(target, `\`) {
		return "/"
	}
	return target
}

func showLogin(v *visit) error {
	if len(v.console.mechanisms) == 0 {
		return v.redirect("/")
	}
	return v.render(http.StatusOK, "login", v.loginPage(v.r.URL.Query()))
}

func logIn(v *visit) error {
	c := v.console
	if len(c.mechanisms) == 0 {
		return v.redirect("/")
	}
	page := v.loginPage(v.r.PostForm)
	page.Mechanism, page.User = v.r.PostForm.Get("mechanism"), v.r.PostForm.Get("user")
	s, err := v.tryLogin(page.Mechanism, page.User)
	if err != nil {
		p := problemOf(err)
		page.Failure = p.Detail
		return v.render(p.Status, "login", page)
	}
	if before, err := c.sessionOf(v.r); err == nil {
		c.end(before)
	}
	cookie := newCookie(v.r)
	s.key = keyOf(cookie.Value)
	c.keep(s)
	// The brokers see only the console's address.
	c.logger.Info("a visitor logged in to the console", "user", s.user, "from", v.r.RemoteAddr)
	http.SetCookie(v.w, cookie)
	return v.redirect(page.Next)
}

// tryLogin returns a session if the cluster takes the form's credentials.
func (v *visit) tryLogin(mechanism, user string) (*session, error) {
	c, connection := v.console, v.console.connection
	password, token := v.r.PostForm.Get("password"), strings.TrimSpace(v.r.PostForm.Get("token"))
	refusal := "The cluster did not accept that user name and password."
	if len(v.loginPage(nil).Passwords) > 1 {
		refusal += " A password may work with only one of the mechanisms."
	}
	switch {
	case !slices.Contains(c.mechanisms, mechanism):
		return nil, problemf(http.StatusBadRequest, "Choose one of the cluster's mechanisms: %s.", strings.Join(c.mechanisms, ", "))
	case mechanism != sasl.NameOAuthBearer && user != "" && password != "":
		connection.SASL = inspect.PasswordLogins[mechanism](user, password)
	case mechanism != sasl.NameOAuthBearer:
		return nil, problemf(http.StatusBadRequest, "Give a user name and a password.")
	case token == "":
		return nil, problemf(http.StatusBadRequest, "Paste a token.")
	default:
		user, refusal = subjectOf(token), "The cluster did not accept that token. It may have expired."
		connection.SASL = client.OAuthBearer(func(context.Context) (client.OAuthToken, error) { return client.OAuthToken{Value: token}, nil })
	}

	if !c.attempts.allow(v.r.RemoteAddr) {
		return nil, problemf(http.StatusTooManyRequests, "There have been too many attempts to log in. Wait a few seconds, and try again.")
	}
	if err := take(v.ctx, c.logins); err != nil {
		return nil, err
	}
	defer func() { <-c.logins }()
	s, err := c.newSession(user, connection)
	if err != nil {
		return nil, err
	}
	if err = greet(v.ctx, s.admin); err == nil {
		return s, nil
	}
	s.admin.Close()
	// The name is left out, since people type passwords into that field.
	c.logger.Warn("a login to the console failed", "mechanism", mechanism, "from", v.r.RemoteAddr)
	if cause, ok := errors.AsType[*client.ConnectionError](err); ok && cause.Step == "log in" && errors.Is(err, client.ErrAuthentication) {
		return nil, problemf(http.StatusForbidden, "%s", refusal)
	}
	return nil, err
}

// subjectOf names the holder of a token, for show. Checking the token is the brokers' job.
func subjectOf(token string) string {
	var claims struct{ Sub string }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return cmp.Or(claims.Sub, "token")
}

func logOut(v *visit) error {
	if len(v.console.mechanisms) == 0 {
		return v.redirect("/")
	}
	if s, err := v.console.sessionOf(v.r); err == nil {
		v.console.end(s)
	}
	cookie := newCookie(v.r)
	cookie.Value, cookie.MaxAge = "", -1
	http.SetCookie(v.w, cookie)
	return v.redirect("/login")
}
