package resiliencegin_test

import (
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"libresilience.invalid/resilience"
	"libresilience.invalid/resilience/resiliencegin"
)

func ExampleMiddleware() {
	engine, err := resilience.Open(resilience.Text(`
		limit = [{resource = "GET /items/:id", rate = "1/h", per = "key"}]
	`), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	gin.SetMode(gin.ReleaseMode)

	router := gin.New()
	router.Use(gin.Recovery(), resiliencegin.Middleware(engine, nil))
	router.GET("/items/:id", func(*gin.Context) {})

	for _, path := range []string{"/items/1", "/items/2"} {
		response := httptest.NewRecorder()
		router.ServeHTTP(response, httptest.NewRequest("GET", path, nil))
		fmt.Println(response.Code)
	}
	// Output:
	// 200
	// 429
}
