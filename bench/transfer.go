package main

func transferSuites() []suite { return nil }
