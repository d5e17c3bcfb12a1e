package shop;

import org.springframework.security.access.prepost.PreAuthorize;
import org.springframework.security.core.context.SecurityContextHolder;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import resilience.RejectedException;
import resilience.spring.Guarded;

@RestController
class Orders {
    private final Stock stock;

    Orders(Stock stock) {
        this.stock = stock;
    }

    @GetMapping("/order/{id}")
    public String order(@PathVariable long id) {
        return "order " + id;
    }

    @GetMapping("/item/{name}")
    public String item(@PathVariable String name) {
        return name + ": " + stock.level(name);
    }

    @GetMapping("/report/{year}")
    @PreAuthorize("#year < 2030")
    @Guarded(value = "report", fallback = "lastReport")
    public String report(@PathVariable @Guarded.Key int year) {
        return year + ", for " + SecurityContextHolder.getContext().getAuthentication().getName();
    }

    String lastReport(int year, RejectedException refusal) {
        return year + ", as last printed";
    }
}
